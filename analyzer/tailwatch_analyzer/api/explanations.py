"""Explanations of any stored window."""

from fastapi import APIRouter

router = APIRouter()
