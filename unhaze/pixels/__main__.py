"""`python -m unhaze.pixels` compiles every loop, so that an image or a drone need not do so in service."""

from unhaze.pixels.warm_up import compile_loops

compile_loops(every_type=True)
