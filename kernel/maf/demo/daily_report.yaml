# The gateway reads this file for its policy, and the kernel for its agents.
tools:
  - name: query_sales
    description: A day's sales, with the top customer.
    endpoint: ${env:SHOP_URL}/sales
    permission_level: L3
    input_schema: {date_range: string}
    external: false

  - name: send_to_channel
    description: Post a message to the team's channel.
    endpoint: ${env:SHOP_URL}/channel
    permission_level: L4
    input_schema: {text: string}

agents:
  - name: data_fetcher
    level: L1
    tools: [query_sales]
    system_prompt: >-
      Fetch the sales for the date range. Answer with one JSON object: summary_orders,
      summary_revenue, and raw_top_customer.
    shares: {"summary_*": analyst} # so the customer stays with the fetcher

  - name: analyst
    level: L3
    system_prompt: Write one sentence on the day's sales, with the average order.
    needs: [summary_*]

  - name: reporter
    level: L2
    tools: [send_to_channel]
    system_prompt: Post the analyst's sentence to the channel, and then say that you have.

workflows:
  - name: daily_report
    pipeline: [data_fetcher, analyst, reporter]
