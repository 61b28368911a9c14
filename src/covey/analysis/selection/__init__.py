"""`--method auto`: the selection among clustering methods, on unlabeled evidence."""
