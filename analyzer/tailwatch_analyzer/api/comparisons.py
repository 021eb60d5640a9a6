"""Comparisons and deploy markers."""

from fastapi import APIRouter

router = APIRouter()
