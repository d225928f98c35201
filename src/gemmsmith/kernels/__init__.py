"""Source generators: a problem and a config in, text or IR out. They import no driver."""
