"""The only code that hooks libraries. Each file owns its state, records facts and judges nothing.

Looking must not touch: an integration never imports its library, reads a tensor's values, asks a module for a weight by
attribute (that can start a gather), keeps a model alive or sets an attribute on one.
"""
