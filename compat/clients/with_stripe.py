"""Stripe's SDK, given nothing but a base URL and a key."""

import io
import os

import stripe

url = os.environ["BASE_URL"]
client = stripe.StripeClient(os.environ["TOKEN"], base_addresses={"api": url, "files": url}).v1

client.subscriptions.create(
    {
        "customer": "cus_1",
        "items": [{"price": "p1", "quantity": 2}, {"price": "7", "tax_rates": ["t1", "t2"]}],
        "metadata": {"order": "7", "0": "a&b=c ü"},
        "automatic_tax": {"enabled": True},
        "expand": ["latest_invoice"],
        "trial_end": "now",
    }
)
client.subscriptions.create({"customer": "cus_1", "metadata": "", "trial_end": 1900000000})
client.subscriptions.list({"created": {"gte": 1}, "expand": ["data.customer"], "limit": 3})
client.subscriptions.list({"created": 5})
client.subscriptions.cancel("sub_1", {"prorate": True, "expand": ["customer"]})

logo = io.BytesIO(bytes(range(256)))
logo.name = "logo.png"
client.files.create({"purpose": "business_logo", "file": logo, "file_link_data": {"create": True}})
