"""Questions about fitted posteriors: how they compare, and how they would predict."""
