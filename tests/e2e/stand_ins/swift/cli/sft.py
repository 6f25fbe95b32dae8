import os
import sys
import time

print("TRAINED rank={RANK} world={WORLD_SIZE} NODE_RANK={NODE_RANK} NNODES={NNODES}".format(**os.environ))
if "forever" in sys.argv:
    time.sleep(3600)
