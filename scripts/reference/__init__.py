"""The pages of docs/reference/, each made from the code. generate-docs.py writes them."""
