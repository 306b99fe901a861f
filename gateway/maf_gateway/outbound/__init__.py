"""Makes every outbound HTTP connection, directly or through the policy's proxy."""
