"""An empty Triton backend. `triton_shim` copies it to where only the server imports it."""
