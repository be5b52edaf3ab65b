"""The scikit-learn faces of the package: scaling, members and prediction."""
