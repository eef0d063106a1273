"""The only code that runs inside a sandbox.

It is sent over the stream at start and runs on the image's Python, so it uses the standard library of
Python 3.8 and nothing else of sandboxer. Imports are few and low-level: each one delays the first hook.
"""
