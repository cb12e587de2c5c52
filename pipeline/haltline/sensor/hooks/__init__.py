"""Agents' hooks on a person's machine.

All but `install` run before every tool call, so they load only the standard library unless a call must be spooled.
"""
