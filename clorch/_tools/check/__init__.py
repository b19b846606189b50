"""`clorch check`: what a program uses that clorch lacks or treats differently, found without running it."""
