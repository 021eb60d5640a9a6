"""Samples the CPU, memory and GPUs of the machine that it runs on."""
