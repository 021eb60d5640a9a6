"""Silences, webhooks and their deliveries."""

from fastapi import APIRouter

router = APIRouter()
