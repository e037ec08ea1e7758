# What `plan` watches for changes to Halftone's code.
code: src/halftone
