"""Tools as Pipecat functions, and Pipecat functions as tools."""
