"""One short function per use, wiring the layers below."""
