import pytest
from support import checks_of

from envforge.engine.apptainer import exec_argv
from envforge.run import RunSettings

POISON = "import os; os._exit(66)"


@pytest.fixture
def user(users):
    return users("ordinary apptainer")


def test_the_hosts_python_settings_stay_outside(user):
    version = user.run("--", "python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])").stdout.strip()
    home = user.new_folder()
    (site := home / f".local/lib/python{version}/site-packages").mkdir(parents=True)
    (site / "poison.pth").write_text(POISON)
    (home / "demo.py").write_text(POISON)
    in_home = {"APPTAINER_HOME": str(home)}
    on_path = {"APPTAINER_HOME": str(user.new_folder()), "APPTAINER_BIND": str(home)}
    command = ["python3", "-P", "-c", "import demo"]
    leaks = [in_home, *(on_path | {name: str(home)} for name in ("PYTHONPATH", "APPTAINERENV_PYTHONPATH"))]
    for leak in leaks:
        user.does("apptainer", "exec", "--userns", "--unsquash", user.image, *command, env=leak, code=66)
        assert user.run("--", *command, env=leak).stdout == "built in\n"
        check = ["--only", "user", "--check", "python3 -P -c 'import demo'", "--json"]
        assert checks_of(user.envforge("validate", user.image, *check, env=leak).json)["user.1"]["status"] == "pass"


def test_the_pure_command_takes_slurms_cards_from_where_it_runs(user):
    argv = exec_argv(
        RunSettings().container(user.image), ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"], ["--userns", "--unsquash"]
    )
    assert user.does(*argv, env={"CUDA_VISIBLE_DEVICES": "2,3"}).stdout == "2,3\n"


@pytest.mark.long
def test_a_sandbox_folder_runs_and_has_no_id(user):
    sandbox = user.new_folder() / "unpacked"
    user.does("apptainer", "build", "--sandbox", sandbox, user.image)
    assert user.envforge("run", sandbox, "--", "python3", "demo.py").stdout == "built in\n"
    assert user.envforge("validate", sandbox, "--only", "launch.shm", "--json").json["subject"]["id"] is None
    assert "has not been validated" in user.envforge("run", sandbox, "--", "id").stderr


@pytest.mark.long
def test_an_image_in_docker_is_converted(users, python_image):
    ran = users("apptainer").envforge("run", f"docker-daemon:{python_image}", "--", "python3", "demo.py")
    assert ran.stdout == "built in\n"


def test_a_file_that_is_no_image(user):
    (file := user.new_folder() / "notes.sif").write_text("not an image")
    assert "is not an Apptainer image" in user.envforge("validate", file, code=2).stderr
    assert "no such file" in user.envforge("run", "missing.sif", "--", "id", code=2).stderr
