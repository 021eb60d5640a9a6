"""The fault matrix: real faults, and what the analyzer makes of them from telemetry alone.

Run it from the checkout, on Linux with two idle cores: python -m bench.matrix
"""

if __name__ == "__main__":
    # Not at the top: each replica imports this module, and must set its threads before NumPy loads.
    from bench.faults.command import main

    main()
