"""Now: is anything wrong?"""
