# Merged with the import of upstream.py. $TOOL is a mock on loopback.
tools:
  - name: json_schema_2020_12_tool
    description: Tool with JSON Schema 2020-12 features
    endpoint: $TOOL/contact
    permission_level: 3
    input_schema:
      $schema: https://json-schema.org/draft/2020-12/schema
      type: object
      $defs:
        address:
          $anchor: addressDef
          type: object
          properties: {street: {type: string}, city: {type: string}}
      properties:
        name: {type: string}
        address: {$ref: "#/$defs/address"}
        contactMethod: {type: string, enum: [phone, email]}
        phone: {type: string}
        email: {type: string}
      allOf:
        - anyOf: [{required: [phone]}, {required: [email]}]
      if: {properties: {contactMethod: {const: phone}}, required: [contactMethod]}
      then: {required: [phone]}
      else: {required: [email]}
      additionalProperties: false

  - name: test_custom_headers
    description: Take an argument that clients repeat in a header.
    endpoint: $TOOL/region
    permission_level: 3
    input_schema:
      type: object
      properties:
        region: {type: string, x-mcp-header: Region}

  - name: test_logging_tool
    description: Answer without logging.
    endpoint: $TOOL/quiet
    permission_level: 3

agents:
  - name: bot
    level: 3
    tools:
      - test_simple_text
      - test_error_handling
      - test_image_content
      - test_audio_content
      - test_embedded_resource
      - test_multiple_content_types
      - test_tool_with_progress
      - json_schema_2020_12_tool
      - test_custom_headers
      - test_logging_tool
      - resource_text
      - resource_pixel
      - resource_record
      - test_simple_prompt
      - test_prompt_with_arguments
      - test_prompt_with_embedded_resource
      - test_prompt_with_image
      - test_elicitation
      - test_elicitation_sep1034_defaults
      - test_elicitation_sep1330_enums
      - test_streaming_elicitation
      - test_input_required_result_elicitation
      - test_input_required_result_tampered_state
      - test_input_required_result_request_state
      - test_input_required_result_multi_round
      - test_input_required_result_prompt
