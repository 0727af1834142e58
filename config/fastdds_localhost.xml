<?xml version="1.0" encoding="UTF-8"?>
<!-- For discovery on localhost only: ROS adds its own UDP, and one named here would open every interface. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>image_memory</transport_id>
      <type>SHM</type>
      <!-- 28 MB: a 4K image fits, and two segments fit a container's usual 64 MB. -->
      <segment_size>29360128</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>image_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
