"""Runs Lotus's and Curio's programs in one folder, and waits for what they do."""

import os
import subprocess
import time


class Programs:
    def __init__(self, binaries, folder, keys):
        self._binaries, self.folder, self._running = binaries, folder, {}
        # Nothing else is inherited, so that no variable can lead them to the user's own nodes.
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "FIL_PROOFS_PARAMETER_CACHE": str(keys),
            "FIL_PROOFS_PARENT_CACHE": str(folder / "parents"),
        }

    def run(self, program, *arguments):
        """Run a command to its end, and return its standard output."""
        done = subprocess.run(
            [self._binaries / program, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, name, program, *arguments):
        """Start a daemon, whose output goes to NAME.log."""
        with (self.folder / f"{name}.log").open("a") as log:
            self._running[name] = subprocess.Popen(
                [self._binaries / program, *map(str, arguments)],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )

    def until(self, condition, what, seconds=1500):
        """Return the condition's first true value. Fail at once if a daemon ends."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            for name, process in self._running.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-5000:]
            assert time.monotonic() < deadline, f"gave up on {what}; see the logs in {self.folder}"
            time.sleep(2)
        return value

    def close(self):
        for process in self._running.values():
            process.kill()
            process.wait()
