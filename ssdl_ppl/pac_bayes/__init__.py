"""The second paper: Gibbs posteriors of linear classifiers, and bounds on future error."""
