import os
import sys

if "fail" in sys.argv:
    raise ValueError("the data set is missing")
print("TRAINED rank={RANK} world={WORLD_SIZE}".format(**os.environ))
