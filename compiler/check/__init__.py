"""The checking stage turns a syntax tree into the intermediate representation (IR) of `compiler.ir`, or into
an error that says what to change.
"""
