from tests.conftest import _no_settings_of_the_user, embedded_lab, tool

__all__ = ["_no_settings_of_the_user", "embedded_lab", "tool"]
