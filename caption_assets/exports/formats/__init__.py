"""One module for each format, with a `FORMAT`, and with its name in settings/exports.py.

A format that has several layouts also has `BY_SUFFIX`, from the target's ending to a layout.
"""
