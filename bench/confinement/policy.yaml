expose: [user_id]
confine:
  order_id: {owned: {tool: get_order_details, at: user_id, is: "${value:user_id}"}}
tools:
  find_user_id_by_email: {keep: {is: "${value:user_id}"}}
  find_user_id_by_name_zip: {keep: {is: "${value:user_id}"}}
free: [calculate, think, transfer_to_human_agents, get_product_details, list_all_product_types]
