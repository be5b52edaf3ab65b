"""What a fitted posterior says about the inputs, and small networks that stand for it."""
