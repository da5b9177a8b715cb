import sys

from optim.bench import main

sys.exit(main(sys.argv[1:]))
