"""An agent over a rate-limited OpenAPI service of 60 operations: python examples/stockroom.py

It starts stockroom_service.py on loopback. Needs the `openapi` extra, and: pip install fastapi uvicorn
"""

import stockroom_service as service
from models import model_or_script

from planstream import Agent, OpenAPI

PLAN = """<plan>
first = list_products(page=1)
rest = [list_products(page=n) for n in range(2, first.pages + 1)]
products = [p for page in [first] + rest for p in page.rows]
low = [p for p in products if p.stock < 3]
for p in low:
    create_purchase(product_id=p.id, quantity=20 - p.stock)
answer(f"{len(low)} of {len(products)} products are low, and are now on order.")
</plan>"""

if __name__ == "__main__":
    with service.running() as url:
        api = OpenAPI(f"{url}/openapi.json", headers={"X-API-Key": service.KEY}, exclude=["delete_*"])
        agent = Agent(model_or_script(lambda last: PLAN), [api])
        print(agent.run_sync("Buy enough of each product with under 3 in stock to bring it to 20.").output)
    operations = sum(map(len, service.app.openapi()["paths"].values()))
    print(f"The service has {operations} operations, and answered 429 to {len(service.refused)} requests.")
    orders = service.db.execute("SELECT product_id, quantity FROM purchase ORDER BY id")
    print("Orders in its database:", list(map(tuple, orders)))
