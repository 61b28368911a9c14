"""Tables of mixed columns: reading, schema inference, column selection and input validation."""
