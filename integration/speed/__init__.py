"""The parts of integration/benchmark."""
