"""The commands in the manual that are not run as they stand. All others are."""

# A pattern, and why a command that matches it is not run.
NOT_RUN = {
    r"^make |^\.ci/run": "installs packages, and runs these tests",
    r"\bpip install |-m venv |^source \.venv": "installs packages",
    r"^docker ": "needs a container engine",
    r"^(sudo|systemctl|useradd) |/(etc|opt|var/lib)/": "changes the system",
}

# A pattern, and the options that make such a command quick, or its result the same on a slow
# machine. Its output is then not compared.
SHORTENED = {
    r"assure synthesize": "--rounds 1 --effort 0.02 --unseen 5",
    r"assure case (?!.*--check)": "--budget 5 --time-limit 1d",
    r"assure verify": "--time-limit 1d",
    r"assure train": "--steps 30",
}
