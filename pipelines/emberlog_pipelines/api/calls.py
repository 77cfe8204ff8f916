"""Calls an async check for one record, with its time limit and its retries."""

import asyncio
import inspect
import random
from datetime import timedelta
from typing import Annotated, Any, Self

import msgspec

from emberlog_common.errors import DefinitionError, JobError
from emberlog_pipelines.api.validators import Check, time_limit_of
from emberlog_pipelines.api.verdicts import Finding, Verdict, error, finding, is_verdict

_LONGEST_PAUSE_SECONDS = 60


class CallPolicy(msgspec.Struct):
    timeout: timedelta
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 10
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 2
    backoff: timedelta = timedelta(seconds=0.2)
    fallback: Any = None

    @classmethod
    def of(cls, validator: Check) -> Self:
        owner = type(validator).__name__
        given = {name: getattr(validator, name) for name in cls.__struct_fields__ if hasattr(validator, name)}
        try:
            policy = msgspec.convert({"timeout": time_limit_of(validator), **given}, cls)
        except msgspec.ValidationError as mistake:
            raise DefinitionError(f"{owner}: {str(mistake).replace('duration', 'timedelta')}") from None
        if policy.timeout <= timedelta(0) or policy.backoff < timedelta(0):
            raise DefinitionError(f"{owner}.timeout must be above zero, and its backoff not below")
        if policy.fallback is not None and not is_verdict(policy.fallback):
            raise DefinitionError(f"{owner}.fallback must be a verdict, such as PASS or hold(reason)")
        return policy


class AsyncCheck:
    """Use it in one event loop."""

    def __init__(self, validator: Any) -> None:
        self._validator, self.name, self.policy = validator, validator.name, CallPolicy.of(validator)

    async def setup(self) -> None:
        try:
            if inspect.isawaitable(started := self._validator.setup()):
                await started
        except Exception as cause:
            raise setup_failure(self._validator, cause) from cause

    async def call(self, record: object) -> Finding:
        """`record` is an exception if it could not be read. That is no outage, so it gets no fallback."""
        if isinstance(record, Exception):
            return finding(self.name, error(record))
        policy = self.policy
        for attempt in range(policy.retries + 1):
            if attempt:  # the spread keeps calls that failed together from coming back together
                pause = min(policy.backoff.total_seconds() * 2 ** (attempt - 1), _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause * random.uniform(1, 1.5))
            try:
                return finding(self.name, await self._once(record))
            except Exception as cause:
                failure = error(cause)
        return self.give_up(failure)

    async def _once(self, record: object) -> object:
        seconds = self.policy.timeout.total_seconds()
        try:
            async with asyncio.timeout(seconds) as limit:
                return await self._validator.check(record)
        except (TimeoutError, asyncio.CancelledError, SystemExit) as cause:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if limit.expired():
                raise TimeoutError(f"no answer within {seconds:g} s") from None
            raise cause if isinstance(cause, Exception) else RuntimeError(f"the check raised {cause!r}") from None

    def give_up(self, failure: Verdict) -> Finding:
        """Even a fallback that passes says why it was given."""
        if self.policy.fallback is None:
            return finding(self.name, failure)
        found, cause = finding(self.name, self.policy.fallback), finding(self.name, failure)
        detail = found.detail or f"{cause.reason}: {cause.detail}"
        return msgspec.structs.replace(found, reason=found.reason or "unanswered", detail=detail)


def setup_failure(validator: Check, cause: Exception) -> JobError:
    return JobError(f"{type(validator).__name__}.setup raised {type(cause).__name__}: {cause}")
