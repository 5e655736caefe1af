"""schemathesis against the OpenAPI description of a filled site, looking for server errors.

python -m tests.deployment.fuzz_rest [--examples 30] [--seed 0] [embedded] [shared]
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tests.deployment import samples
from tests.deployment.sites import SET_UPS, new_site


def fuzz(site, *, examples, seed, phases="coverage,fuzzing"):
    """The exit status. What deletes comes last, so that the rest still finds rows."""
    schema = site.folder / "schema.json"
    schema.write_bytes(site.call("GET", "schema/?format=json").content)
    # A random key would nearly always get a 404, before any of the code that matters has run.
    upload = site.json("uploads/", "POST")["id"]
    (site.folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.id" = 1\n[[operations]]\ninclude-path-regex = "^/api/uploads/"\n'
        f'parameters = {{ "path.id" = "{upload}" }}\n'
    )
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", schema, "--url", site.address),
        *("--header", f"Authorization: Token {site.token}", "--checks", "not_a_server_error"),
        *("--max-examples", examples, "--seed", seed, "--phases", phases, "--max-redirects", 0),
        *("--suppress-health-check", "all", "--generation-database", "none", "--no-shrink"),
        *("--request-timeout", 60, "--continue-on-failure", "--warnings", "off"),
    ]
    return max(
        subprocess.call([*map(str, command), f"--{choice}-method", "DELETE"], cwd=site.folder)
        for choice in ("exclude", "include")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set_ups", nargs="*", default=SET_UPS)
    parser.add_argument("--examples", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    asked, status = parser.parse_args(), 0
    for set_up in asked.set_ups:
        with new_site(set_up) as site:
            samples.fill(site.start())
            site.stop()
            site.start(workers=0)  # or it would train whatever it is asked to
            status |= fuzz(site, examples=asked.examples, seed=asked.seed)
            print(site.log.read_text())
    sys.exit(status)
