"""What evaluation and the choice of k need from each family of clustering estimators."""
