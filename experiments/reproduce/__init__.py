"""One command for each table and figure of the paper: python -m experiments.reproduce --help"""
