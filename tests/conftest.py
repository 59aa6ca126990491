import gc
import os
import shutil
import subprocess
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side

# Java's jobs here are too short to repay its optimising compiler and its parallel collector: they take twice the
# processor time with them. The last option spares the full collections that loading tuProlog's classes sets off.
# Java announces this variable on standard error when it starts.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m")

# By default Python looks for cycles after every 700 new objects, and so walks the imported libraries again and again.
gc.set_threshold(50_000)


def pytest_sessionstart():
    import pandas as pd  # only now, so that numpy sees OMP_NUM_THREADS

    pd.set_option("io.excel.xlsx.writer", "openpyxl")  # tests edit its sheets, and pandas would prefer XlsxWriter


def require_program(program):
    if not shutil.which(program):
        skip_or_fail(program)
    return program


def skip_or_fail(program):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@cache
def has_tau_prolog():
    """Node looks for the npm package in the directories that NODE_PATH lists."""
    return subprocess.run([require_program("node"), "-e", "require('tau-prolog')"], capture_output=True).returncode == 0


@pytest.fixture
def swipl():
    return require_program("swipl")


@pytest.fixture
def gprolog():
    return require_program("gprolog")


@pytest.fixture
def soffice():
    return require_program("soffice")


@pytest.fixture(params=["tuprolog", "swi"])
def engine(request):
    if request.param == "swi":
        require_program("swipl")
    return request.param


@pytest.fixture(params=["swipl", "gprolog", "tuprolog", "tau"])
def prolog(request):
    """Each Prolog as its own users run it, for `tests.prologs.failing_goals`."""
    if request.param in ("swipl", "gprolog"):
        require_program(request.param)
    if request.param == "tau" and not has_tau_prolog():
        skip_or_fail("tau-prolog")
    return request.param


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which(require_program("chromium"))
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in ["headless", "disable-dev-shm-usage", *quiet.split(), *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which(require_program("chromedriver")))) as driver:
        yield driver


# Beyond what geckodriver turns off itself. The pages are files, so no name ever needs looking up.
FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


@pytest.fixture(scope="session")
def firefox():
    from selenium import webdriver

    class GeckodriverService(webdriver.FirefoxService):
        def send_remote_shutdown_command(self):
            """Send nothing: geckodriver has no shutdown endpoint, and Selenium terminates the process next."""

    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which(require_program("firefox"))
    options.add_argument("-headless")
    options.enable_bidi = True  # to set the width of the page
    for name, value in FIREFOX_OFFLINE.items():
        options.set_preference(name, value)
    # Given the driver's path, Selenium downloads nothing.
    with webdriver.Firefox(options, GeckodriverService(shutil.which(require_program("geckodriver")))) as driver:
        yield driver
