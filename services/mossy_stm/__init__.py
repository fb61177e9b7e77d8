"""The short-term memory: it decides, and learns from each reward as it comes."""
