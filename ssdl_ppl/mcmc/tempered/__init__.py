"""The kernel for any model: moves on the mask, then NUTS, under parallel tempering."""
