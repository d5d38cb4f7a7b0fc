"""The commands in the manual that are not run as they stand. All others are."""

# A pattern, and why a command that matches it is not run.
NOT_RUN = {
    r"^make |^\.ci/run": "installs packages, and runs these tests",
    r"\bpip install |-m venv |^source \.venv": "installs packages",
    r"^docker ": "needs a container engine",
    r"^(sudo|systemctl|useradd) |/(etc|opt|var/lib)/": "changes the system",
    r"-m benchmarks": "takes from minutes to hours",
}

# A pattern, and the options that make such a command quick. Its output is then not compared.
SHORTENED = {
    r"assure synthesize": "--rounds 1 --effort 0.02 --unseen 5",
    r"assure case (?!.*--check)": "--budget 5",
    r"assure train": "--steps 30",
}
