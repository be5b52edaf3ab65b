"""The scikit-learn faces of the package. They hold no mathematics."""
