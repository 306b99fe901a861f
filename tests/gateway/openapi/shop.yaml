openapi: 3.0.3
info: {title: Corner Shop, version: "1"}
servers: [{url: "https://shop.example/v1"}]
security: [{key: []}]
paths:
  /shelves/{shelf id}/items:
    parameters:
      - $ref: "#/components/parameters/Shelf"
    get:
      operationId: items.list
      summary: List the items on a shelf (货架)
      tags: [items]
      parameters:
        - {name: added<, in: query, schema: {type: string, format: date}}
        - {name: added>, in: query, schema: {type: string, format: date}}
        - {name: colour, in: query, schema: {type: array, items: {type: string}}}
        - {name: size, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: X-Till, in: header, schema: {type: string, pattern: "^T[0-9]{3}$"}}
      responses:
        200: {description: The items}
    post:
      operationId: addItem
      tags: [items]
      parameters:
        - {name: name, in: query, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Item"
                - required: [price]
  /categories:
    put:
      operationId: setCategories
      tags: [categories]
      security: [{machine: [write]}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: array, items: {$ref: "#/components/schemas/Category"}}
    patch:
      operationId: renameCategory
      security: [{session: []}]
      requestBody:
        content:
          application/merge-patch+json:
            schema: {properties: {title: {type: string}}}
  /orders:
    post:
      operationId: order
      security: [{login: [], signed: []}]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              properties:
                item[]: {type: array, items: {type: integer}}
                wrap: {type: boolean}
  /notice:
    put:
      operationId: setNotice
      security: []
      requestBody:
        content:
          text/markdown:
            schema: {type: string, maxLength: 200}
  /photo:
    put:
      operationId: setPhoto
      requestBody:
        content:
          image/png: {}
components:
  parameters:
    Shelf: {name: shelf id, in: path, required: true, schema: {type: string}}
  schemas:
    Item:
      type: object
      required: [id, name]
      properties:
        id: {type: integer, readOnly: true}
        name: {type: string}
        price: {type: number, minimum: 0, exclusiveMinimum: true}
        category: {$ref: "#/components/schemas/Category"}
    Category:
      type: object
      required: [title]
      properties:
        title: {type: string, nullable: true}
        parent: {$ref: "#/components/schemas/Category"}
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Key}
    signed: {type: apiKey, in: query, name: sig}
    session: {type: apiKey, in: cookie, name: sid}
    login: {type: http, scheme: basic}
    machine:
      type: oauth2
      flows:
        clientCredentials: {tokenUrl: "https://login.example/token", scopes: {write: Write}}
