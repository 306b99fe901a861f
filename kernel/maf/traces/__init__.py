"""What each run did, masked, under the trace id that the gateway's audit has too."""
