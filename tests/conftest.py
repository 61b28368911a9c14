from importlib import import_module
from pkgutil import walk_packages

from hypothesis import HealthCheck, settings

import covey

# Hypothesis samples constants from every loaded module, so its examples would depend on
# which tests ran before.
for module in walk_packages(covey.__path__, "covey."):
    import_module(module.name)

# No deadline: an example's first call may compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
