"""What each provider answers when it refuses a request: status, body and headers."""

import time

HOUR = 3600
RETRY_AFTER = {"Retry-After": str(HOUR)}


def openai(resets_at):
    def error(kind, code, message, **more):
        return {"error": {"message": message, "type": kind, "param": None, "code": code, **more}}

    invalid = "invalid_request_error"
    bad_key = 401, error(invalid, "invalid_api_key", "Incorrect API key provided: dummy."), {}
    quota = "You exceeded your current quota, please check your plan and billing details."
    rate = "Rate limit reached for fake on requests per day (RPD): Limit 200, Used 200. Please try again in 1h0m0s."
    context = "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens."
    plan = {"plan_type": "plus", "resets_at": resets_at, "resets_in_seconds": HOUR}
    window = {"used-percent": "100", "window-minutes": "300", "reset-at": str(resets_at)}
    no_credit = "Insufficient credits. Add more using https://openrouter.ai/settings/credits"
    return {
        "key": bad_key,
        "expired": (401, error(invalid, "token_expired", "Provided authentication token is expired."), {}),
        "credit": (402, {"error": {"message": no_credit, "code": 402}}, {}),  # OpenRouter's; OpenAI's is `quota`
        "quota": (429, error("insufficient_quota", "insufficient_quota", quota), {}),
        "limit": (
            429,
            error("usage_limit_reached", None, "The usage limit has been reached", **plan),
            {f"x-codex-primary-{name}": value for name, value in window.items()},
        ),
        "rate": (429, error("requests", "rate_limit_exceeded", rate), RETRY_AFTER),
        "context": (400, error(invalid, "context_length_exceeded", context), {}),
        "server": (500, error("server_error", None, "The server had an error while processing your request."), {}),
    }


def anthropic(resets_at):
    def error(kind, message):
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_fake"}

    invalid = "invalid_request_error"
    rate = error("rate_limit_error", "This request would exceed your account's rate limit. Please try again later.")
    window = {"status": "rejected", "reset": str(resets_at), "representative-claim": "five_hour"}
    unified = {f"anthropic-ratelimit-unified-{name}": value for name, value in window.items()}
    final = {"x-should-retry": "false"}
    return {
        "key": (401, error("authentication_error", "invalid x-api-key"), final),
        "expired": (401, error("authentication_error", "OAuth token has expired."), final),
        "credit": (400, error(invalid, "Your credit balance is too low to access the Anthropic API."), final),
        "quota": (400, error(invalid, "You have reached your specified API usage limits."), final),
        "limit": (429, rate, RETRY_AFTER | unified),
        "rate": (429, rate, RETRY_AFTER),
        "context": (400, error(invalid, "prompt is too long: 210000 tokens > 200000 maximum"), final),
        "server": (500, error("api_error", "Internal server error"), {}),
    }


def gemini(resets_at):
    def error(code, status, message, **details):
        typed = [{"@type": f"type.googleapis.com/google.rpc.{kind}", **fields} for kind, fields in details.items()]
        return code, {"error": {"code": code, "message": message, "status": status, "details": typed}}, {}

    def exhausted(message, **details):
        return error(429, "RESOURCE_EXHAUSTED", message, **details)

    invalid = "INVALID_ARGUMENT"
    bad_key = {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}
    quota = "You exceeded your current quota, please check your plan and billing details."
    daily = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}
    capacity = "You have exhausted your capacity on this model. Your quota will reset after 1h0m0s."
    reset = {"quotaResetTimeStamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(resets_at))}
    plan = {"reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com", "metadata": reset}
    delay = {"retryDelay": f"{HOUR}s"}
    context = "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576)."
    return {
        "key": error(400, invalid, "API key not valid. Please pass a valid API key.", ErrorInfo=bad_key),
        "expired": error(400, invalid, "API key expired. Please renew the API key.", ErrorInfo=bad_key),
        "credit": exhausted("Your prepayment credits are depleted."),
        "quota": exhausted(quota, QuotaFailure=daily),
        "limit": exhausted(capacity, ErrorInfo=plan, RetryInfo=delay),
        "rate": exhausted(quota, RetryInfo=delay),
        "context": error(400, invalid, context),
        "server": error(500, "INTERNAL", "An internal error has occurred."),
    }


def refusal(path, kind):
    """The provider is the one whose API has this path."""
    provider = anthropic if path.endswith("/messages") else gemini if "/models/" in path else openai
    return provider(int(time.time()) + HOUR)[kind]
