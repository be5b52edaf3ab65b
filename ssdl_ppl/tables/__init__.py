"""From a user's file to named, numeric columns."""
