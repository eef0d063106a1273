export function total(items) {
  var cents = 0;
  for (const item of items) cents += item.cents * item.quantity;
  return cents;
}
