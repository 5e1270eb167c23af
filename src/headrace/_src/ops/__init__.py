"""The ops, one file a family: signature, shape rule, body and gradient side by side."""
