"""Objectives and their error budgets."""

from fastapi import APIRouter

router = APIRouter()
